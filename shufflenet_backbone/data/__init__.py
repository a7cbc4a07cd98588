"""Reading and checking data sets."""
