-- A skill is its files. This is what has become of it.
CREATE TABLE skills (
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (user, name)
) STRICT;

-- Each version's files are in skills/.versions/NAME/NUMBER.
CREATE TABLE skill_versions (
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    number INTEGER NOT NULL,
    digest TEXT NOT NULL,
    note TEXT NOT NULL,
    status TEXT NOT NULL,
    created_at TEXT NOT NULL,
    PRIMARY KEY (user, name, number)
) STRICT;

CREATE TABLE skill_uses (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Zero for a request that the skill was learned from.
    version INTEGER NOT NULL,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    request TEXT NOT NULL,
    input TEXT NOT NULL,
    error TEXT,
    milliseconds INTEGER NOT NULL,
    rating INTEGER,
    created_at TEXT NOT NULL
) STRICT;

CREATE INDEX skill_uses_by_name ON skill_uses (user, name, id);
CREATE INDEX skill_uses_by_session ON skill_uses (session);

-- The vectors of descriptions and requests, by a hash of the embedder's name and the text. Only a cache.
CREATE TABLE routing_vectors (key INTEGER PRIMARY KEY, numbers BLOB NOT NULL) STRICT;

-- A task's calls and results, as JSON.
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    message INTEGER NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
    record TEXT NOT NULL,
    bytes INTEGER NOT NULL
) STRICT;

-- Its files before and after. NULL stands for none.
CREATE TABLE episode_files (
    episode INTEGER NOT NULL REFERENCES episodes (id) ON DELETE CASCADE,
    path TEXT NOT NULL,
    mode INTEGER NOT NULL,
    before BLOB,
    changed INTEGER NOT NULL,
    after BLOB,
    PRIMARY KEY (episode, path)
) STRICT;
