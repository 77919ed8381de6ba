-- Every action that the gate has judged. It outlives its session.
CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    -- An `Audited`, as JSON.
    entry TEXT NOT NULL
) STRICT;

-- Actions that wait for a person.
CREATE TABLE held (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    -- A `Held`, as JSON.
    entry TEXT NOT NULL
) STRICT;

-- How often in a row the user has allowed what a rule would allow.
CREATE TABLE habits (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    rule TEXT NOT NULL,
    times INTEGER NOT NULL,
    UNIQUE (user, rule)
) STRICT;

-- A row for each request to a provider.
CREATE TABLE spending (
    user TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    failures INTEGER NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    generated_tokens INTEGER NOT NULL,
    cost REAL,
    created_at TEXT NOT NULL
) STRICT;
