"""The store's format. Its version is the number of migrations applied, so a released one is never edited."""

APPLICATION_ID = 0x524F4C45

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE studies (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            design TEXT NOT NULL,
            outcome TEXT NOT NULL
        )""",
        """CREATE TABLE datapoints (
            study INTEGER NOT NULL REFERENCES studies,
            id TEXT NOT NULL,
            position INTEGER NOT NULL,
            holdout INTEGER NOT NULL,
            active INTEGER NOT NULL,
            input TEXT NOT NULL,
            expected TEXT NOT NULL,
            reference TEXT,
            PRIMARY KEY (study, id)
        )""",
        """CREATE TABLE trials (
            id INTEGER PRIMARY KEY,
            study INTEGER NOT NULL REFERENCES studies,
            name TEXT,
            combo TEXT NOT NULL,
            datapoint TEXT NOT NULL,
            repeat INTEGER NOT NULL,
            phase TEXT NOT NULL,
            status TEXT NOT NULL,
            score REAL,
            cost REAL,
            latency REAL NOT NULL,
            spent REAL NOT NULL,
            saved REAL NOT NULL,
            role_costs TEXT NOT NULL,
            cause TEXT,
            error TEXT,
            trace_id TEXT,
            calls TEXT NOT NULL,
            output TEXT NOT NULL
        )""",
        "CREATE INDEX trials_by_study ON trials (study)",
        # A bill and its cached answer share a row, so one statement stores both or neither.
        """CREATE TABLE calls (
            id INTEGER PRIMARY KEY,
            study INTEGER NOT NULL REFERENCES studies,
            purpose TEXT NOT NULL,
            spent REAL NOT NULL,
            created REAL NOT NULL,
            key BLOB,
            facts TEXT,
            payload BLOB
        )""",
        "CREATE INDEX calls_by_key ON calls (key) WHERE key IS NOT NULL",
    ),
    # A call's row is written before it is sent, with its reservation here. Its usage replaces that with `spent`.
    (
        "ALTER TABLE calls ADD COLUMN unconfirmed REAL NOT NULL DEFAULT 0",
        "ALTER TABLE trials ADD COLUMN tool_calls TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE trials ADD COLUMN doubt TEXT",
        "ALTER TABLE trials ADD COLUMN raised_in TEXT",
        "ALTER TABLE trials ADD COLUMN excerpts BLOB",
    ),
    # The tables are as they were. A study's documents and references have fields that version 2 can't read.
    (),
)
