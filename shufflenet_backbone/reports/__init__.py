"""The pages and contact sheets that show a user their data and their model's results."""
