"""Amazon Bedrock, Google Vertex and Microsoft Foundry: their sign-in, and how their requests differ."""
