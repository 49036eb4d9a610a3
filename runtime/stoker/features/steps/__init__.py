"""Progress, results and resumable jobs, which are all kept in a journal beside the job."""
