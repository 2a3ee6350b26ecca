-- Version 2. Commits are of format 2, with checksums, so versions that cannot read those have to stay out.
-- Rows of format 1 stay as they are.

comment on column commits.line is 'A commit, as in a log file: of format 1 or 2.';
