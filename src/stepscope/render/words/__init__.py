"""The sentences and figures of a report, made once. The terminal and the page only lay them out."""
