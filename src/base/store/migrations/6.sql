-- What local models have done, by the hour in UTC, as in 2030-05-17T09.
CREATE TABLE usage (
    hour TEXT NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    generated_tokens INTEGER NOT NULL,
    PRIMARY KEY (hour, model)
) STRICT;

-- What filled a session's window after its latest turn in the dashboard, as JSON.
CREATE TABLE fills (session TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE, entry TEXT NOT NULL) STRICT;

-- Whether it keeps its place in the notes when they are full.
ALTER TABLE honcho_profiles ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0;

CREATE INDEX sessions_by_use ON sessions (user, updated_at);
CREATE INDEX spending_by_time ON spending (created_at);
