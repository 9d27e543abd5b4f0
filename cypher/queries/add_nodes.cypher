UNWIND $rows AS row
CREATE (:{{label}} { {{properties}} })
