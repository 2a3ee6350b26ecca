"""The bundled RAP server, which reads, searches and changes one folder, and runs commands in it."""
