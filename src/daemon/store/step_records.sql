-- The records of a stage that has many, as a long loop does. The job's own row then has none for that stage, so that a
-- step which ends rewrites only its own record.
CREATE TABLE step_records (
    run      INTEGER NOT NULL,
    job      INTEGER NOT NULL,
    stage    INTEGER NOT NULL,
    position INTEGER NOT NULL,
    data     TEXT NOT NULL,
    PRIMARY KEY (run, job, stage, position)
) STRICT;
