"""Understanding the data: the report, the effects ladder and the study of the hybrid."""
