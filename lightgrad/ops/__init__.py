"""The long tail of ops, in Python: compositions of hot ops, or a few lines over NumPy with a derivative.

The public names are exported from `lightgrad`; these modules are not public.
"""
