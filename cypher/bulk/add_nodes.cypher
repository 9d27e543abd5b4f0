COPY {{label}}({{columns}}) FROM $rows
