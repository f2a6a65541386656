"""Many runs from one command: their checks, and what keeps them in step under any launcher."""
