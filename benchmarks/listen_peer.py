"""What a user would write in place of --listen: FastAPI with scikit-learn, on uvicorn's fastest parts."""

import sys

import numpy as np
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import threadpool_limits


def main() -> None:
    mode, port, k, features = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4].split(",")
    threadpool_limits(1)  # for one event, more threads only wait for each other
    model = MiniBatchKMeans(k, n_init=1).partial_fit(
        np.random.default_rng(0).normal(size=(1024, len(features)))
    )
    app = FastAPI()

    @app.post("/label")
    async def label(request: Request) -> Response:
        event = orjson.loads(await request.body())
        row = np.array([[event[name] for name in features]])
        event["cluster"] = int(model.partial_fit(row).labels_[0] if mode == "run" else model.predict(row)[0])
        return Response(orjson.dumps(event) + b"\n", media_type="application/json")

    uvicorn.run(app, port=port, loop="uvloop", http="httptools", access_log=False, log_level="warning")


if __name__ == "__main__":
    main()
