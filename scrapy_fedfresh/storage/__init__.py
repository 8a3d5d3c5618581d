"""The stored formats, their migrations, and the stores that hold them.

``base`` has the interface: a ``Store`` is read piece by piece, and written a ``Batch`` at a time,
wholly or not at all. ``sqlite`` is the store of one process, and ``redis`` that of several, whose
pages ``placement`` divides into shards. ``dump`` moves a state between any two.

A store holds rows, documents and tables of cells. ``schema`` says what the rows and most documents
hold. ``items``, ``responses``, ``sources``, ``holds``, ``notices`` and ``shortfalls`` each have the
form of one more kind of data. ``migrations`` and ``old_sources`` convert older formats, so that the
rest of the package knows only the present one.
"""
