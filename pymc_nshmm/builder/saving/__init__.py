"""A built model as plain data, and back. docs/saving.md describes the format.

==============  ======================================================================
`document.py`   Any value as JSON and arrays, by a closed list of types
`records.py`    That list's entries for the builder's own classes, field by field
`labels.py`     Those for what users label rows and states with: indexes, dates, zones
`families.py`   An emission family by its name
`priors.py`     A ``.dist()`` by its name and parameters; priors that are left out
`blank.py`      A model that holds no data
==============  ======================================================================
"""
