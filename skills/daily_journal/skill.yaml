name: daily_journal
description: Add an entry, with the time, to today's page of the daily journal
examples:
  - "add to my journal: walked to the lake"
  - "journal entry: finished the report"
input_schema:
  entry: {type: string, minLength: 1, description: the text to write down}
execution:
  steps:
    - python_script: |
        import os
        print(json.dumps(os.path.exists(input["page"])))
      input: {page: "journal/{{ now('%Y-%m-%d') }}.md"}
    - tool: write_file
      when: not steps[0].output
      input: {path: "journal/{{ now('%Y-%m-%d') }}.md", content: "# {{ now('%A %-d %B %Y') }}\n"}
    - tool: add_line
      input: {path: "journal/{{ now('%Y-%m-%d') }}.md", text: "- {{ now('%H:%M') }} {{ input.entry }}"}
