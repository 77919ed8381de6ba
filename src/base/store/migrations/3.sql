-- The files and folders that the library follows.
CREATE TABLE sources (
    user TEXT NOT NULL,
    path TEXT NOT NULL,
    collection TEXT NOT NULL,
    -- The address that a saved page came from.
    origin TEXT NOT NULL,
    PRIMARY KEY (user, path, collection)
) STRICT;

-- What has been taken out of a folder that is followed.
CREATE TABLE exclusions (user TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (user, path)) STRICT;

CREATE TABLE documents (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    path TEXT NOT NULL,
    -- The file's name in lower case.
    name TEXT NOT NULL,
    title TEXT NOT NULL,
    -- Of its size and times, and of its bytes.
    stamp INTEGER NOT NULL,
    hash INTEGER NOT NULL,
    -- Why it has no passages, if it has none.
    failure TEXT NOT NULL,
    UNIQUE (user, path)
) STRICT;

CREATE INDEX documents_by_hash ON documents (hash);
CREATE INDEX documents_by_name ON documents (user, name);

CREATE TABLE passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    document INTEGER NOT NULL REFERENCES documents (id),
    page INTEGER,
    heading TEXT NOT NULL,
    header TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;

CREATE INDEX passages_by_document ON passages (document);

CREATE VIRTUAL TABLE passage_words USING fts5 (
    title, text, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);

-- A vector for each chunk of the passage, end to end, or null until they are made.
CREATE TABLE passage_vectors (passage INTEGER PRIMARY KEY, numbers BLOB) STRICT;
CREATE INDEX passages_waiting ON passage_vectors (passage) WHERE numbers IS NULL;
