name: paper_summary
description: Summarise a research paper as its question, method, findings and limits
examples:
  - summarise the paper in attention.pdf
  - what are the method and findings of this study? trial.pdf
input_schema:
  path: file
execution:
  steps:
    - tool: read_file
      input: {path: "{{ input.path }}"}
    - tool: llm_summarize
      input: {text: "{{ steps[0].output }}", format: bullet_points}
    - tool: llm
      input:
        text: "{{ steps[0].output[:2500] }}\n\nThe main points of the whole paper:\n{{ steps[1].output }}"
        prompt: Summarise this paper in four lines, labelled Question, Method, Findings and Limits. Use only the text above.
        pattern: 'Question: [^\n]{10,300}\nMethod: [^\n]{10,300}\nFindings: [^\n]{10,400}\nLimits: [^\n]{4,300}'
reply: "{{ steps[2].output }}\n\n{{ steps[1].output }}"
