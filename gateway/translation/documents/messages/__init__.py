"""The messages of a program's interface, as gettext catalogues and JSON locale files hold them.

A message is a template: prose with placeholders, tags and perhaps an accelerator in it.
"""
