# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  clearpane:
    image: clearpane:cuda-${GPU_MODEL:-large}
    build:
      target: cuda
      args:
        MODEL: ${GPU_MODEL:-large}
    command: [serve, --device, cuda] # exits with an error if CUDA is unavailable, with no CPU fallback
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
