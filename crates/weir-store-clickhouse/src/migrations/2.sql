-- What an item's request would have added to it, for a replay.
ALTER TABLE {db}.quarantine_rows {on_cluster} ADD COLUMN IF NOT EXISTS request String CODEC(ZSTD(1));
