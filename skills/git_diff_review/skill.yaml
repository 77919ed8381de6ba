name: git_diff_review
description: Review the uncommitted changes in a git repository, file by file, for bugs and leftovers
examples:
  - review my git diff
  - look over my uncommitted changes before I commit
input_schema:
  against: {type: string, default: HEAD, pattern: '^(HEAD[~^0-9]*|main|master|[0-9a-f]{7,40}|\w+/[\w./-]+)$', description: the git revision}
execution:
  steps:
    - tool: terminal
      input: {command: "git diff --no-color {{ input.against }} --"}
    # The model reads a file's changes in pieces that fit its window.
    - python_script: |
        import re
        pieces = []
        for part in re.split(r"(?m)^diff --git ", input["diff"])[1:]:
            name = part.split("\n")[0].rsplit(" b/", 1)[-1]
            pieces += [dict(name=name, text=part[at : at + 4000]) for at in range(0, len(part), 4000)]
        print(json.dumps(pieces))
      input: {diff: "{{ steps[0].output }}"}
    - tool: llm
      for_each: steps[1].output
      input:
        text: "{{ item.text }}"
        prompt: >-
          The text is a diff: lines with + are new, and lines with - are gone. Say in one line what has changed,
          and in another any bug, leftover or risk in the new lines.
        pattern: 'Change: [^\n]{10,250}\nCheck: [^\n]{4,300}'
    - python_script: |
        notes = ["%s\n%s" % (piece["name"], note) for piece, note in zip(input["pieces"], input["notes"])]
        print("\n\n".join(notes) or "There are no changes to review.")
      input: {pieces: "{{ steps[1].output }}", notes: "{{ steps[2].output }}"}
