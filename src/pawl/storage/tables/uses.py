"""When keys and sign-ins were last used."""
