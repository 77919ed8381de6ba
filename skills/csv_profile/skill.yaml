name: csv_profile
description: Profile a CSV file, with the type, gaps, range and commonest values of each column
examples:
  - profile sales.csv
  - give me an overview of the columns in survey.csv
input_schema:
  path: {type: string, format: file, pattern: '(?i)\.(csv|tsv)$'}
execution:
  steps:
    - tool: read_file
      input: {path: "{{ input.path }}"}
    - python_script: scripts/profile.py
      input: {text: "{{ steps[0].output }}"}
