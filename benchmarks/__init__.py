"""lightgrad beside its peers. Run `python -m benchmarks --help`.

Each row in rows/ has its cases, contenders and targets. The terminal says which targets were met; the tables
and the chart for the manual have only figures. programs/ says how to run and profile a single program.
"""
