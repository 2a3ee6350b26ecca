"""What the user's files say: config.toml, rap.json, environment.toml, and which projects are trusted."""
