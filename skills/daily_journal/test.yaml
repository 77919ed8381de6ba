cases:
  - input: {entry: walked to the lake}
    expect: {matches: '^Added to journal/\d{4}-\d\d-\d\d\.md'}
