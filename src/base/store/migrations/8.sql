-- These were read by parsers that ran figures together and left parts out. A changed stamp and hash have them read again.
UPDATE documents SET stamp = 0, hash = 0
WHERE name LIKE '%.doc_' OR name LIKE '%.ppt_' OR name LIKE '%.xls_' OR name LIKE '%.ods' OR name LIKE '%htm%' OR name LIKE '%.epub';
