from support.browser import launched  # noqa: F401
