MATCH (fact:Fact) WHERE fact.ruling <> ''
RETURN fact.id, fact.ruling
