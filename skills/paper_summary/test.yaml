cases:
  - input: {path: kites.txt}
    files:
      kites.txt: >
        Do box kites need less wind? We flew 40 box kites and 40 flat kites on one beach. Box kites rose at 2 m/s
        and flat ones at 4 m/s. We tested only one size.
    expect: {matches: "(?s)^Question: .*Method: .*Findings: .*Limits: "}
