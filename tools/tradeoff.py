from mmdet_idnet.cli import run

if __name__ == '__main__':
    run('tradeoff')
