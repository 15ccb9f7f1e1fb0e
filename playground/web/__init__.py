"""What the page's routes and the API's share: who may call, how a body is read, and how a refusal leaves."""
