cases:
  - name: one change
    files: {area.py: "def area(w, h):\n    return w * h\n"}
    setup: git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a && echo 'print(1 / 0)' >> area.py
    expect: {contains: [area.py, "Change: ", "Check: "]}
  - name: none
    setup: git init -q && git -c user.name=a -c user.email=a@example.org commit -qm a --allow-empty
    expect: There are no changes to review.
