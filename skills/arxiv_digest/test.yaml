cases:
  - name: one paper
    input: {topic: kites}
    pages:
      "*": |
        <feed xmlns="http://www.w3.org/2005/Atom"><entry><id>http://arxiv.org/abs/3101.00001v1</id><title>Kites in
        thin air</title><summary>We show that box kites fly at half the wind speed of flat ones.</summary></entry></feed>
    expect: {contains: [Kites in thin air, abs/3101.00001]}
  - name: none
    input: {topic: kites}
    pages: {"*": "<feed xmlns='http://www.w3.org/2005/Atom'/>"}
    expect: arXiv has nothing on that.
