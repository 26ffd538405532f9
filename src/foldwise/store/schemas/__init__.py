"""The records of the current file format. They import no runtime class.

A field's name is that of the runtime attribute, and its key in the file is `field(name=...)` where
the two differ. So renaming an attribute raises an error and cannot change the format.
A new field needs a default, which earlier files get. Any other change needs a migration.
"""
