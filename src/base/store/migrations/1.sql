CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    title TEXT NOT NULL,
    summary TEXT NOT NULL DEFAULT '',
    workspace TEXT NOT NULL,
    model TEXT NOT NULL,
    -- SOUL.md, the notes and AGENTS.md as they were when the session began.
    notes TEXT NOT NULL,
    -- What stands for the leading messages in the model's context, as JSON.
    compression TEXT NOT NULL DEFAULT '{}',
    -- The last message that a reflection has looked at.
    reflected INTEGER NOT NULL DEFAULT 0,
    -- Of an imported session's content, so that it is imported once.
    digest TEXT,
    started_at TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    UNIQUE (user, digest)
) STRICT;

CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    role TEXT NOT NULL,
    content TEXT NOT NULL,
    -- The message's other fields, as a JSON object.
    details TEXT NOT NULL,
    created_at TEXT NOT NULL
) STRICT;

CREATE INDEX messages_by_session ON messages (session, id);
CREATE INDEX messages_by_time ON messages (created_at);

-- A row for each message, under its id.
CREATE VIRTUAL TABLE message_words USING fts5 (
    text, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);

-- A signed byte for each dimension.
CREATE TABLE vectors (message INTEGER PRIMARY KEY, numbers BLOB NOT NULL) STRICT;
-- The vectors' signs: 48 bytes for each of the 1,024 ids from block * 1024 on, and zeros where there is no vector.
CREATE TABLE sketches (block INTEGER PRIMARY KEY, bits BLOB NOT NULL) STRICT;
CREATE TABLE unembedded (message INTEGER PRIMARY KEY) STRICT;
-- The names that imported messages carry.
CREATE TABLE speakers (user TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (user, name)) STRICT;

CREATE TABLE honcho_profiles (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    kind TEXT NOT NULL,
    topic TEXT NOT NULL,
    context TEXT NOT NULL,
    belief TEXT NOT NULL,
    intention TEXT NOT NULL,
    -- Message ids, as a JSON array.
    sources TEXT NOT NULL,
    last_project_path TEXT NOT NULL,
    -- Whether the belief is also an entry of the notes.
    noted INTEGER NOT NULL,
    -- The row that took its place, or its own id if it was withdrawn.
    superseded_by INTEGER,
    updated_at TEXT NOT NULL,
    vector BLOB
) STRICT;

CREATE TABLE hindsight (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    session TEXT NOT NULL,
    task_type TEXT NOT NULL,
    summary TEXT NOT NULL,
    decisions TEXT NOT NULL,
    lesson TEXT NOT NULL,
    risk TEXT NOT NULL,
    importance REAL NOT NULL,
    half_life_days REAL NOT NULL,
    superseded INTEGER NOT NULL,
    created_at TEXT NOT NULL,
    vector BLOB
) STRICT;

-- A session's decisions and things to do.
CREATE TABLE pins (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (session, text)
) STRICT;

-- Background work: a review of the turn that `message` opens, or with zero, a reflection on the session.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    message INTEGER NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0,
    UNIQUE (session, message)
) STRICT;

CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
