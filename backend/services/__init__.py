"""The operations that commands and routes call, in this process or, through a running server, over HTTP."""
