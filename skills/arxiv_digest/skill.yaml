name: arxiv_digest
description: List the newest arXiv papers on a topic, each with a link and its abstract in one sentence
examples:
  - what's new on arXiv about protein folding?
  - give me a digest of the latest preprints on superconductors
  - send me a digest of new papers
input_schema:
  topic: {type: string, description: the subject of the papers, default: machine learning}
  limit: {type: integer, default: 5, minimum: 1, maximum: 50}
  feed_url: {type: string, description: arXiv's API or a mirror of it, default: "https://export.arxiv.org/api/query"}
execution:
  steps:
    - tool: http_get
      input:
        url: >-
          {{ input.feed_url }}?search_query={{ ('all:"' ~ input.topic | replace('"', '') ~ '"') | urlencode
          }}&sortBy=submittedDate&sortOrder=descending&max_results={{ input.limit }}
    - tool: xml_parse
      input: {xml: "{{ steps[0].output.body }}", xpath: //entry}
    - tool: llm
      for_each: steps[1].output.entries
      input: {text: "{{ item.summary }}", prompt: Say in one sentence what this paper shows., max_tokens: 80}
    - python_script: |
        found = zip(input["entries"], input["points"])
        lines = ["- %s\n  %s\n  %s" % (entry["title"], " ".join(point.split()), entry["id"]) for entry, point in found]
        print("\n".join(lines) or "arXiv has nothing on that.")
      input: {entries: "{{ steps[1].output.entries }}", points: "{{ steps[2].output }}"}
