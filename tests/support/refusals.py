"""Reading an error from the API."""


def refusal(response):
    """Return the status of an API response, and its error code, which is None for a success."""
    return response.status_code, response.json()["code"] if response.is_error else None
