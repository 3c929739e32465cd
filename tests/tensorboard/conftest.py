from support.browser import launched, opened  # noqa: F401
