-- How often forgetting has rewritten it. What was worked out from an earlier revision is not stored.
ALTER TABLE sessions ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;

-- The mark that forgetting leaves is no fact.
DELETE FROM honcho_profiles WHERE belief = '[forgotten]';
