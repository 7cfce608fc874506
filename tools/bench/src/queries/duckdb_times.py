"""Runs a query in DuckDB a number of times, and prints the seconds and the rows of each run."""

import json
import sys
import time

import duckdb

directory, rounds, sql = sys.argv[1:]
database = duckdb.connect(config={"autoinstall_known_extensions": False})
# It would be drawn into the output, for a query of over two seconds.
database.execute("SET enable_progress_bar = false")
for table in ["events", "persons"]:
    database.read_parquet(f"{directory}/{table}.parquet").create_view(table)
for _ in range(int(rounds)):
    started = time.perf_counter()
    answer = database.sql(sql)
    rows = [dict(zip(answer.columns, row, strict=True)) for row in answer.fetchall()]
    print(json.dumps([time.perf_counter() - started, rows]))
