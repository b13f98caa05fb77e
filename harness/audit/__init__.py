"""`popkit audit`: is a submission right beyond the official tests, and is its time real?"""
