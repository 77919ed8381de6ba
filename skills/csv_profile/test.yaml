cases:
  - input: {path: rain.csv}
    files: {rain.csv: "town;mm\nOslo;4\nOslo;\nBergen;10\n"}
    expect: {contains: ["3 rows, 2 columns", "Oslo (2)", "from 4 to 10, mean 7", "1 empty"]}
