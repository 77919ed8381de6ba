-- Whether the user has given the title, which then stays.
ALTER TABLE sessions ADD COLUMN named INTEGER NOT NULL DEFAULT 0;
