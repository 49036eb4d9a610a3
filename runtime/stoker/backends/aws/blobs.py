"""The payloads of the AWS back end, on S3."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from typing import Any

from stoker.backends.aws.stack import Stack

READ_TIMEOUT = 20


class S3Blobs:
    """`Blobs` in the stack's bucket."""

    def __init__(self, stack: Stack, find_bucket: Callable[[], str]) -> None:
        self._stack = stack
        self._find_bucket = find_bucket

    @cached_property
    def bucket(self) -> str:
        """The bucket's name, which a producer outside the stack has to look up."""
        return os.environ.get("STOKER_BUCKET") or self._find_bucket()

    def put(self, key: str, data: bytes) -> None:
        """Upload an object."""
        with self._stack.calling("the bucket"):
            self._s3.put_object(Bucket=self.bucket, Key=key, Body=data)

    def get(self, key: str, *, most: int) -> bytes | None:
        """Download the start of an object."""
        with self._stack.calling("the bucket"):
            s3 = self._s3
            try:
                answer = s3.get_object(Bucket=self.bucket, Key=key, Range=f"bytes=0-{most - 1}")
            except s3.exceptions.NoSuchKey:
                return None
            with closing(answer["Body"]) as body:
                return bytes(body.read())  # Read to the end, which checks that none is missing.

    def copy(self, source: str, target: str) -> bool:
        """Copy an object within the bucket."""
        with self._stack.calling("the bucket"):
            s3, original = self._s3, {"Bucket": self.bucket, "Key": source}
            try:
                s3.copy_object(Bucket=self.bucket, Key=target, CopySource=original)
            except s3.exceptions.NoSuchKey:
                return False
            return True

    def delete(self, key: str) -> None:
        """Delete an object."""
        with self._stack.calling("the bucket"):
            self._s3.delete_object(Bucket=self.bucket, Key=key)

    def listing(self, *, after: str, most: int) -> list[tuple[str, float]]:
        """List one page of keys, with the times at which they were written."""
        with self._stack.calling("the bucket"):
            answer = self._s3.list_objects_v2(Bucket=self.bucket, StartAfter=after, MaxKeys=most)
        return [(it["Key"], it["LastModified"].timestamp()) for it in answer.get("Contents", ())]

    @property
    def _s3(self) -> Any:
        return self._stack.client("s3", READ_TIMEOUT)
