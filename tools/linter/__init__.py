"""Would the platform accept this upload? Answered offline, and without importing torch."""
