"""What `bapps`, `generators` and `distortions` all need. It is no part of their interface.

It stands apart because `distortions` may not import `bapps`, and the metrics of `bapps` may not
import `distortions`. A function that refuses input takes the calling package's class of error.
"""
