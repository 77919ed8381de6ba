CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    -- A `Schedule`, as JSON.
    entry TEXT NOT NULL,
    -- Null while it is paused, and once it has no time left.
    next TEXT
) STRICT;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    schedule TEXT NOT NULL REFERENCES schedules (id) ON DELETE CASCADE,
    -- Null for one that was started by hand.
    due TEXT,
    started_at TEXT NOT NULL,
    ended_at TEXT,
    late INTEGER NOT NULL,
    session TEXT NOT NULL DEFAULT '',
    status TEXT NOT NULL DEFAULT 'running',
    output TEXT NOT NULL DEFAULT '',
    delivery TEXT NOT NULL DEFAULT 'none',
    delivery_error TEXT NOT NULL DEFAULT ''
) STRICT;

CREATE INDEX runs_by_schedule ON runs (schedule, id);

-- The terminal's inbox.
CREATE TABLE notices (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    text TEXT NOT NULL,
    seen INTEGER NOT NULL DEFAULT 0,
    created_at TEXT NOT NULL
) STRICT;

-- Messages from chat platforms. One that has been answered keeps only its id, so that it is known if it comes again.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    platform TEXT NOT NULL,
    remote TEXT NOT NULL,
    -- An `Incoming`, as JSON.
    entry TEXT,
    created_at TEXT NOT NULL,
    UNIQUE (platform, remote)
) STRICT;

CREATE INDEX unanswered ON inbox (id) WHERE entry IS NOT NULL;

-- Messages to chat platforms, until they are sent or given up.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    -- An `Outgoing`, as JSON.
    entry TEXT NOT NULL
) STRICT;

-- A person in a chat.
CREATE TABLE seats (
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    sender TEXT NOT NULL,
    direct INTEGER NOT NULL,
    -- A `Thread`, as JSON.
    thread TEXT NOT NULL DEFAULT '{}',
    seen_at TEXT NOT NULL,
    PRIMARY KEY (platform, chat, sender)
) STRICT;

-- Those whom the owner has let in, or has linked to a user.
CREATE TABLE people (
    platform TEXT NOT NULL,
    sender TEXT NOT NULL,
    user TEXT,
    PRIMARY KEY (platform, sender)
) STRICT;

CREATE TABLE pairings (
    code TEXT PRIMARY KEY,
    platform TEXT NOT NULL,
    sender TEXT NOT NULL,
    chat TEXT NOT NULL,
    name TEXT NOT NULL,
    expires_at TEXT NOT NULL,
    UNIQUE (platform, sender)
) STRICT;

-- The session that a conversation through the API has, by the digest of that conversation so far.
CREATE TABLE transcripts (
    session TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
    digest TEXT NOT NULL UNIQUE
) STRICT;
