"""From an OpenAPI document to tools' files."""
