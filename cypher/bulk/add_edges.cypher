COPY {{edge_type}} FROM $rows (from='{{source_label}}', to='{{target_label}}')
